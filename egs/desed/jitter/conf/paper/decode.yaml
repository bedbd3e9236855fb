median_seconds:
  - 0.32
  - Blender=1.28
  - Electric_shaver_toothbrush=1.28
  - Frying=1.28
  - Running_water=1.28
  - Vacuum_cleaner=1.28
tune: none
