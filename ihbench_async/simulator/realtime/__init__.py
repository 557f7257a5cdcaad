"""OpenAI's Realtime protocol, and Azure's and Higgs's forms of it."""
