"""DiffSED (Bhosale et al. 2024). docs/diffsed.md maps each of its equations to a file."""
