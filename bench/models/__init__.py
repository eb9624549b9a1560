"""What it costs to run models through evrun."""
