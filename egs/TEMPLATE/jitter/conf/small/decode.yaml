median_seconds: 0.06  # short, since events may be
