backend: gemini
model: gemini-3.5-flash-lite
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_new_tokens: 4096
max_workers: 8
