# shellcheck shell=bash
# DevStack plugin: q-agt runs neutron-openvswitch-agent-fix.

if [[ $1 == stack ]] && is_service_enabled q-agt neutron-agent; then
    case $2 in
        pre-install)
            if [[ $Q_AGENT != openvswitch ]]; then
                die $LINENO "neutron-ovs-fix needs Q_AGENT=openvswitch, not $Q_AGENT"
            fi
            ;;
        install)
            setup_develop "$(dirname "$(dirname "${BASH_SOURCE[0]}")")"
            ;;
        post-config)
            # configure_neutron has just set this, whatever local.conf said.
            export AGENT_BINARY=$NEUTRON_BIN_DIR/neutron-openvswitch-agent-fix
            ;;
    esac
fi
