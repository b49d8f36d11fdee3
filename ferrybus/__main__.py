from ferrybus.cli.main import main

main()
