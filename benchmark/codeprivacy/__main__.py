from codeprivacy.cli.app import main

main()
