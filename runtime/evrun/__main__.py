from evrun.cli import main

main()
