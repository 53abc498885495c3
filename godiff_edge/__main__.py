from godiff_edge.cli import main

main()
