"""Tables and pages. No torch."""
