from hangar._cli.main import main

main()
