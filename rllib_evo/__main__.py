from rllib_evo.cli.main import main

main()
