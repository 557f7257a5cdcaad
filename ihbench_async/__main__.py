from ihbench_async.cli import main

main()
