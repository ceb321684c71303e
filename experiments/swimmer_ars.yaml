# A linear policy learns to swim by random search, on ARS's defaults.
swimmer-ars:
  run: ARS
  env: Swimmer-v5
  stop:
    time_total_s: 240
