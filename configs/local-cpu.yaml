# Real models, no key and no GPU.
backend: cascade
transcriber:
  model: openai/whisper-tiny
  language: en
text_backend: hf
model: HuggingFaceTB/SmolLM2-360M-Instruct
temperature: 1.0
max_new_tokens: 96
