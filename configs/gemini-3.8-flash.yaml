backend: gemini
model: gemini-3.8-flash
api_key: ${GEMINI_API_KEY}
temperature: 1.0
max_workers: 8
reasoning_effort: medium # the thinking level
