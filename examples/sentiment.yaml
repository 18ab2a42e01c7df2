# pgengine train -f examples/sentiment.yaml --dataset DATASET; docs/text.md has the steps before.
algorithm: rloo
environment:
  type: text
  model: distilbert/distilgpt2
  max_new_tokens: 24
  rewards:
    - type: classifier
      model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
      label: POSITIVE
      with_prompt: true
hyperparameters:
  learning_rate: 3e-5
total_steps: 24000
