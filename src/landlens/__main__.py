from landlens.cli import main

main()
