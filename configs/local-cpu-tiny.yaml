# The smallest real models, for tests.
backend: cascade
transcriber:
  model: openai/whisper-tiny
  language: en
text_backend: hf
model: HuggingFaceTB/SmolLM2-135M-Instruct
temperature: 1.0
max_new_tokens: 48
