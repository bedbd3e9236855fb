# Its settings are not published, so it takes the second round's.
include: prototypes.yaml
