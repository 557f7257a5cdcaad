backend: openai
model: gpt-audio-mini
api_key: ${OPENAI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 16
prices: # dollars per million tokens
  input: 0.6
  output: 2.4
  audio_input: 10
  audio_output: 20
