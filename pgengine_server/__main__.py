from pgengine_server.cli import main

main()
