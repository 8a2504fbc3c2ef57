from dockerlanes.cli.main import main

main()
