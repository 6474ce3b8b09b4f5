#!/bin/sh
# usage: watchdog.sh DIRECTORY
# Each line of input is the id of the process now running in DIRECTORY, or is empty if none is. The input ends when
# the owner lets go of it or dies, however it dies. Then the process is killed and the directory removed.
trap '' HUP INT TERM

pid=
while read -r line; do pid=$line; done

[ -z "$pid" ] || kill -KILL "$pid"
# A dying process can still finish creating a file.
rm -rf "$1" || { sleep 1 && rm -rf "$1"; }
