backend: openai
model: gpt-audio-1.5
api_key: ${OPENAI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 16
prices: # dollars per million tokens
  input: 2.5
  output: 10
  audio_input: 32
  audio_output: 64
