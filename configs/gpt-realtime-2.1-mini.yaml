backend: openai-realtime
model: gpt-realtime-2.1-mini
api_key: ${OPENAI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 8
prices: # dollars per million tokens
  input: 0.6
  output: 2.4
  audio_input: 10
  audio_output: 20
  cached_audio_input: 0.3
