format: 1
kernels:
- {file: square.py, contract: contracts/by_hand.py, target: cpu}
- {file: wrong.py, contract: contracts/by_hand.py, target: cpu, expect: wrong-value}
