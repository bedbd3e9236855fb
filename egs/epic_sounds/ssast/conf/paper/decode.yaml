average_views: logits
