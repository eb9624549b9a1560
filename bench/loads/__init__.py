"""Heavy and ill-behaved clients, each beside a light one."""
