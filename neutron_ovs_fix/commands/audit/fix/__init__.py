"""audit --fix: remove what two snapshots agree to be left over."""
