"""What every other group needs: errors, limits, validation, logging and operating-system calls."""
