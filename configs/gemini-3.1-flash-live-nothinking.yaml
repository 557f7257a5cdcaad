backend: gemini-live
model: gemini-3.1-flash-live-preview
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 25
include_thoughts: false
prices: # dollars per million tokens
  input: 0.75
  output: 4.5
  audio_input: 3
  audio_output: 12
