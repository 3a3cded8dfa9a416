Name:           neutron-ovs-fix
Version:        0.3.0
Release:        1%{?dist}
Summary:        Neutron Open vSwitch agent that cleans up after every port
License:        Apache-2.0
# From "python3 -m build --sdist" in a checkout.
Source0:        neutron_ovs_fix-%{version}.tar.gz
BuildArch:      noarch
BuildRequires:  pyproject-rpm-macros
BuildRequires:  python3-devel
BuildRequires:  python3-pip
BuildRequires:  python3-setuptools
BuildRequires:  python3-wheel
Enhances:       openstack-neutron-openvswitch

%description
A subclass of Neutron's Open vSwitch agent that removes the flows, local VLAN
and QoS rows of a port however the port leaves, and a command that finds what
was left behind.

Installing this package changes no service. To use the agent, copy the systemd
drop-in from %{_datadir}/%{name}.

%prep
%autosetup -n neutron_ovs_fix-%{version}

%build
%pyproject_wheel

%install
%pyproject_install
%pyproject_save_files neutron_ovs_fix
install -D -m 644 -t %{buildroot}%{_datadir}/%{name} packaging/rdo/%{name}.conf

%files -f %{pyproject_files}
%license LICENSE
%doc README.md docs
%{_bindir}/neutron-openvswitch-agent-fix
%{_bindir}/neutron-ovs-fix
%{_datadir}/%{name}

%changelog
* Thu Dec 31 2026 Local build <root@localhost> - 0.3.0-1
- See CHANGELOG.md for what to know before an upgrade.

* Tue Dec 29 2026 Local build <root@localhost> - 0.2.0-1
- See CHANGELOG.md for what to know before an upgrade.

* Fri Dec 25 2026 Local build <root@localhost> - 0.1.0-1
- First release.
