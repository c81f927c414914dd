from kerasbridge.cli import main

main(prog_name="kerasbridge")
