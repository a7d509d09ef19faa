#!/bin/sh
# Makes a random password for each account, once, in the folder given.
set -eu
for account in postgres writer reader grafana; do
  [ -s "$1/$account" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$1/$account"
done
