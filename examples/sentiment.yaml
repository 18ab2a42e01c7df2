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
total_steps: 30000
