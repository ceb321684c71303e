from rllib_evo_command.main import main

main()
