from smcbandit.cli.main import main

main()
