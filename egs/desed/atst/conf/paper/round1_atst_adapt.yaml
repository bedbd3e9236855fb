include: frozen.yaml
encoder: atst_frame
