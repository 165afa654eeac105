"""``python -m fastnwb`` runs the command."""

from fastnwb._command.main import main

raise SystemExit(main())
