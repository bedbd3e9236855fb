"""The HDF5 store, batches, targets and augmentation."""
