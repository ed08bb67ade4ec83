from shiftgraph.cli import main

main()
