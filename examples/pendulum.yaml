# pgengine train --file examples/pendulum.yaml
name: Pendulum on Mars
environment:
  id: Pendulum-v1
  kwargs:
    g: 3.7
algorithm: sac
total_steps: 1e4
seed: 0
hyperparameters:
  net_arch: [64, 64]
  learning_rate: 1e-3
