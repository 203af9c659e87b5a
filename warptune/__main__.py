from warptune.cli import main

main()
