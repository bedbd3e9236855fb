recognise_by: tags
tag_gate: 0
min_seconds: 0
