from heddle.cli import main

main(prog_name="heddle")
