"""What is done with detections: reviewing them by ear, and counting them by clock time."""
