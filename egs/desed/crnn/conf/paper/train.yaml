max_steps: 23600  # 200 epochs of the weak set
