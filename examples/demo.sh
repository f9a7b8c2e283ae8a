#!/bin/sh
# What `make demo` shows. Usage: demo.sh JOBTIDE LAKE
set -eu
jobtide=$1 lake=$2

# Usage: show QUESTION COMMAND [COLUMNS [FIRST_LINE]]
show() {
  printf '\n%s   $ jobtide %s\n' "$1" "$2"
  # The recording includes an outage of the controller. Notices about it go to the log.
  eval "\"\$jobtide\" $2 --lake \"\$lake\"" 2>>"$lake/ingest.log" | sed -n "${4:-1},7p" | cut -c"${3:-1-100}"
}

echo "jobtide has read a few minutes of a small Slurm cluster, with simulated GPU samples and logs. To try a command, add --lake $lake."
show "Why did job 26 fail? (simulated fault)" "job 26" 12-131
show "Who had GPU 0 of gpu01 just before?" "at 2026-12-25T11:28:40 --gpu gpu01:0" 1-63
show "Who held GPUs, and left them idle? (simulated samples)" "report gpu-efficiency --by account" 1-75
show "Which alerts would have fired? (the first is simulated)" "alerts test --since 2026-12-25T11:28:40 --until 2026-12-25T11:28:50" 87-178 2
printf 'To see it in a browser, open the link that this prints: %s serve --lake %s\n' "$jobtide" "$lake"
