backend: gemini
model: gemini-2.5-flash
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 8
thinking_budget: 8192
prices: # dollars per million tokens
  input: 0.3
  output: 2.5
  audio_input: 1
  cached_input: 0.03
  cached_audio_input: 0.1
