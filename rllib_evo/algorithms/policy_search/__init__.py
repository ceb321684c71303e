"""Evolution plus gradient policy search: TD3, the CEM-RL variants, (1+1)-ES and AES-RL."""
