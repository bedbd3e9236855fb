tune: median  # CWin: a window for each class
