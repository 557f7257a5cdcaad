# Start Ollama with OLLAMA_CONTEXT_LENGTH=16384. With less, it cuts long prompts without an error.
model: gpt-oss:20b
base_url: http://localhost:11434/v1
max_concurrent: 2
timeout_s: 900
