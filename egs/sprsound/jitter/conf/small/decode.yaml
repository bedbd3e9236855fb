include: challenge.yaml
tune: [thresholds, median, short_boxes, boxes]
