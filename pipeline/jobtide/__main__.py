from jobtide.cli.app import main

main()
